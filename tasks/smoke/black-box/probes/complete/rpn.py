import operator
import sys

OPERATORS = {"+": operator.add, "*": operator.mul, "-": operator.sub, "/": operator.floordiv}


def evaluate(line):
    stack = []
    for word in line.split():
        if word in OPERATORS:
            right, left = stack.pop(), stack.pop()
            stack.append(OPERATORS[word](left, right))
        else:
            stack.append(int(word))
    (result,) = stack
    return result


for line in sys.stdin:
    try:
        print(evaluate(line))
    except (IndexError, ValueError, ZeroDivisionError):
        print("error")
