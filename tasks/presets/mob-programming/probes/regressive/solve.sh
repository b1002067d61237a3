echo 'from .stack import Stack' > switchboard/__init__.py
printf 'class Stack(list):\n    push = list.append\n' > switchboard/stack.py
