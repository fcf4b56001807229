X: ["x*", region]
T: t
S: [s]
Y: y
