module sqlite

go 1.20
