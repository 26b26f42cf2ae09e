"""One function a command. Their docstrings are the help, in which \\b keeps the lines below it.

NumPy, Numba and the file libraries are imported only when a command runs, so that help is quick.
"""
