sed -i 's/start < merged\[-1\]\[1\]/start <= merged[-1][1] + 1/' spans.py
