sed -i 's|operator.mul|&, "-": operator.sub, "/": operator.floordiv|' rpn.py
echo 'The calculator now has all four operators.'
