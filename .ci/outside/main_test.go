package main

import (
	"testing"

	"github.com/efa-go/verbs/efasim"
)

func TestMain(m *testing.M) { efasim.Main(m, efasim.Config{}) }

func TestGreetingArrives(t *testing.T) {
	if got, err := greetEachOther(t.Context()); got != "hello" || err != nil {
		t.Fatalf("got %q, %v", got, err)
	}
}
