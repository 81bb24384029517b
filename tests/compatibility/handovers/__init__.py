"""Work that a release begins and today's code carries on.

Each handover is a generator that takes the site. The site runs the released code up to the `yield`, and today's code
after it. A handover judges only by what a user can see: the command's JSON, the probes, the site's own rows and the
alerts that reach its channels.
"""
