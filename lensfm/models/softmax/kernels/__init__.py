"""The kernels of the softmax FM. step.py has one step of training, and is the place to start.

Each value is computed by one thread in one order, so no bit depends on how the work is cut.
In every table of vectors the last column is the bias's, in which a query has a 1.
"""
