"""Programs that a client sends along with a session, to run in the member's own Python.

That Python may be as old as 3.9, and need not have Aliquot. So these modules import each other only
relatively, and otherwise only the standard library, cloudpickle, which travels with them, and for
kernels what ipykernel depends on.
"""
