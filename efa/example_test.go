package efa_test

var exampleNeeds = map[string]feature{}
