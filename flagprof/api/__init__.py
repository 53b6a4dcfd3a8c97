"""One module for each question, which serves its command and its Python function alike.

A module's `ask_*` function takes every option, checks it, does the work and returns an answer. It prints nothing on
standard output. The command of the same name hands it its flags by name and shows the answer, and `public_function`
makes of it the function that returns the answer's JSON document.
"""
