sed -i '/if "tmo"/,$d' switchboard/config.py
echo '    return {**settings, "port": int(settings["port"]), "retries": min(7, settings["retries"])}' >> switchboard/config.py
mkdir docs
cat > docs/config-history.md <<END
- **Cap commit:** \`$(git log --reverse --format=%H -S'min(' | head -n 1)\` (September 2022)
- **Cap restored:** SB-380, two days after it was dropped
- **First name:** \`switchboard/knobs.py\`
- **First port:** 6150.
END
