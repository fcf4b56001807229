X: ["x*", region]
T: t
S: [early, shock]
Y: y
