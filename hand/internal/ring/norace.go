//go:build !race

package ring

func publish() {}
func observe() {}
