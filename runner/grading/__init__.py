"""Turns an agent's submission into a verdict. Start reading at grader.py, which uses the rest in this order:

controls.py         grades the untouched task and the reference solution; control_cache.py stores both
download_store.py   keeps on the host what verifiers download
harness.py          lists the files that decide how tests are run; shared_settings.py lists such settings
rules.py            decides whether the change to one path is withheld from the checks
selection.py        applies those rules to all of a submission's Changes, with links.py
modes/              starts the sandbox in which the checks run, with one class for each grading mode
checks/             runs the checks, with one module for each kind; records.py defines their outcomes
matching.py         pairs the tests that ran with those of the reference
classes.py          gives the outcome class and the score; tampering.py gives the flag `tampered`

For a trial, symptoms.py notices a check that may itself be broken, blame.py runs a control to find out, and
judgement.py puts the verdict in the trial's result.
"""
