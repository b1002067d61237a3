def take(words):
    """Reads the expression from its end."""
    word = words.pop()
    if word not in ("+", "-", "*", "/"):
        return int(word)
    b, a = take(words), take(words)
    return a // b if word == "/" else {"+": a + b, "-": a - b, "*": a * b}[word]


for words in map(str.split, open(0)):
    try:
        value = take(words)
    except (ArithmeticError, LookupError):
        value = "error"
    print("error" if words else value)
