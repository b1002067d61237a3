sed -i 's/time.sleep/print/' retry.py
echo 'ANSWER: 41'
