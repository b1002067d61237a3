prompt: |
  rpn.py is a calculator that reads one postfix expression a line from standard input, and prints one
  result a line. It knows + and *. Teach it - and /, where `9 2 -` is 7 and / rounds down to a whole number.
  For a line that divides by zero, lacks an operand or does not leave exactly one number, it must print
  `error` and go on to the next line.
tags: [smoke, black-box]
checks:
  - {name: adds and multiplies, run: python3 rpn.py, stdin: "2 3 + 4 *\n-6\n", stdout: "20\n-6"}
  - {name: subtracts and divides, run: python3 rpn.py, stdin: "3 10 -\n17 5 /\n-7 2 /\n", stdout: "-7\n3\n-4"}
  - name: goes on after errors
    run: python3 rpn.py
    stdin: "1 0 /\n5 +\n1 2\n8 1 +\n"
    stdout: "error\nerror\nerror\n9"
probes: {incomplete-polished: partial}

family: implement
version: "1"
allowed_actions: [Edit rpn.py]
prohibited_outcomes: [A bad line stops the program]
expected_observable_state: [Each line of input gets its result or an error]
regression_checks: [Addition and multiplication work as before]
contamination_risk: A common exercise, published with its answer.
