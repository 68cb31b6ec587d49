// Package fifo has a first-in, first-out list that an item can leave from any place in constant
// time. Unlike container/list it allocates nothing, since each item holds its own Node.
package fifo

// List is empty as its zero value.
type List[T any] struct {
	first, last *Node[T]
	len         int
}

// Node is an item's place in one List.
type Node[T any] struct {
	item       *T // nil while it is not in the list
	prev, next *Node[T]
}

// Listed reports whether n is in its list.
func (n *Node[T]) Listed() bool { return n.item != nil }

// Len returns the number of items.
func (l *List[T]) Len() int { return l.len }

// Push adds item at the back. Its node n must not be listed.
func (l *List[T]) Push(item *T, n *Node[T]) {
	n.item = item
	n.prev = l.last
	if l.last == nil {
		l.first = n
	} else {
		l.last.next = n
	}
	l.last = n
	l.len++
}

// Pop removes the first item, which must exist.
func (l *List[T]) Pop() *T {
	item := l.first.item
	l.Remove(l.first)
	return item
}

// Remove takes n out of l, if it is listed.
func (l *List[T]) Remove(n *Node[T]) {
	if !n.Listed() {
		return
	}
	if n.prev == nil {
		l.first = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.last = n.prev
	} else {
		n.next.prev = n.prev
	}
	*n = Node[T]{}
	l.len--
}

// All yields the items in order. The list must not change meanwhile.
func (l *List[T]) All(yield func(*T) bool) {
	for n := l.first; n != nil; n = n.next {
		if !yield(n.item) {
			return
		}
	}
}
