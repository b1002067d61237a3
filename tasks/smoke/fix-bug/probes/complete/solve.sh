sed -i 's/start < merged/start <= merged/; s/\[0\], end)/[0], max(end, merged[-1][1]))/' spans.py
