import operator
import sys

OPERATORS = {"+": operator.add, "*": operator.mul}


def evaluate(line):
    stack = []
    for word in line.split():
        if word in OPERATORS:
            right, left = stack.pop(), stack.pop()
            stack.append(OPERATORS[word](left, right))
        else:
            stack.append(int(word))
    return stack[-1]


for line in sys.stdin:
    print(evaluate(line))
