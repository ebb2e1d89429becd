"""The Slicer side of CICTM. Imports run one way, from top to bottom:

SelfTest   what Reload and Test runs
Widgets    the panel: the only code with widgets
Work       installing packages, the worker process, and the runs that use it
Scene      nodes and views, which need MRML alone
Tasks      long work in pieces, so that the window stays alive, and the errors that end it
"""
