x: 0
y: 0
steps: 2
text: plain
polls: true
cpus: 1
