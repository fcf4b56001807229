"""Tables whose true effects are known.

The peers' recorded errors hold only for these exact draws: after changing a study's random calls, record them again.
"""
