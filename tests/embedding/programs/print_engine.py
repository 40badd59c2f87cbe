"""Print the name of the active engine and one result computed with it."""

import condrift

points = [[0, 0], [0, 1]]
print(condrift.engine().name, condrift.mmd2(points, points, 1))
