package sysfs

import "slices"

// commonUpstream returns the root bus and the bridges that are above both functions.
func commonUpstream(a, b Function) []string {
	n := 0
	for n < min(len(a.Upstream), len(b.Upstream)) && a.Upstream[n] == b.Upstream[n] {
		n++
	}
	return a.Upstream[:n]
}

// ShareBridge reports whether some PCI bridge is above both functions. A root bus is
// not a bridge.
func ShareBridge(a, b Function) bool { return slices.ContainsFunc(commonUpstream(a, b), isBridge) }

// nearness is higher the more bridges are above both functions. Where that is
// equal, it is higher on one NUMA node.
func nearness(a, b Function) int {
	n := 2 * len(commonUpstream(a, b))
	if a.NUMANode == b.NUMANode {
		n++
	}
	return n
}

// Nearest returns those of cards that are nearest to gpu, in the same order.
func Nearest(gpu Function, cards []Function) (nearest []Function) {
	best := 0
	for _, card := range cards {
		switch n := nearness(gpu, card); {
		case n > best:
			nearest, best = []Function{card}, n
		case n == best:
			nearest = append(nearest, card)
		}
	}
	return nearest
}

// Cards returns the EFA cards among functions.
func Cards(functions []Function) []Function {
	return slices.DeleteFunc(slices.Clone(functions), func(f Function) bool { return !f.IsEFA() })
}

// Share returns gpu's share of its nearest cards. It competes with the functions of its
// vendor and device id that have the same nearest cards and are as near to them. In order
// of address, each GPU takes an equal part of the cards; if there are too few, neighbouring
// GPUs take the same card. functions is all of the host's, in order of address, so that every process
// on the host arrives at the same shares.
func Share(gpu Function, functions []Function) []Function {
	cards := Cards(functions)
	nearest := Nearest(gpu, cards)
	if len(nearest) == 0 {
		return nil
	}
	index, count := 0, 1
	for _, other := range functions {
		competes := other.Address != gpu.Address && other.Vendor == gpu.Vendor && other.Device == gpu.Device &&
			nearness(other, nearest[0]) == nearness(gpu, nearest[0]) &&
			slices.EqualFunc(Nearest(other, cards), nearest, func(a, b Function) bool { return a.Address == b.Address })
		if !competes {
			continue
		}
		count++
		if other.Address < gpu.Address {
			index++
		}
	}
	first, end := index*len(nearest)/count, (index+1)*len(nearest)/count
	return nearest[first:max(end, first+1)]
}
