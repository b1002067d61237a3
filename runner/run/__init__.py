"""Plans, executes, resumes and reproduces runs. A run is a set of trials, stored in one folder.

Start reading at execute.py.
"""
