import os

listen = int(os.environ.get("PORT", "8000"))
database = int(os.environ.get("DB_PORT", "5432"))
