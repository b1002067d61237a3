sed -i 's|{"+".*|{"-": operator.sub, "/": operator.floordiv}|' rpn.py
