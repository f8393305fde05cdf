"""An SSH server that runs inside a member, on Aliquot's own Python, and so needs nothing there.

It is one of the member's processes. So all that it does has the member's rights, variables, limits
and network, and it has no account to switch to.
"""
