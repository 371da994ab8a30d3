"""Everything that touches MXNet. It is retired and can crash, so it runs in a child process.

`client` and `environments` are the parent's side. The other modules run in the child, which may be
a user's own interpreter: they import nothing else of convertkit, and keep to Python 3.8.
"""
