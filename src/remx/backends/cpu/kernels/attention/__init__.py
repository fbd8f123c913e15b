"""Attention, ``after(softmax(before(queries @ keys.T))) @ values``, found as a pattern and run as one kernel each way.

`before` and `after` are any elementwise work, such as scales, masks and dropout. A task packs the keys and values of
one head, and then takes a tile of queries at a time from their scores to their results, so the scores never leave its
cache. Every operand is read where it lies, and the results are written where the next layer wants them.
"""
