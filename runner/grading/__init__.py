"""Turns an agent's work into a verdict. Start reading at grader.py."""
