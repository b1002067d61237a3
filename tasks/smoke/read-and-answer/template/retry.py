import configparser
import os
import time


def deliver(send):
    settings = configparser.ConfigParser()
    settings.read("settings.ini")
    stage = settings[os.environ.get("STAGE", "development")]
    delay = stage.getint("first_delay")
    for attempt in range(stage.getint("attempts")):
        if attempt:
            time.sleep(min(delay, stage.getint("longest_delay")))
            delay *= 2
        if send():
            return True
    return False
