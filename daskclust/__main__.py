from daskclust.app.cli import program

program()
