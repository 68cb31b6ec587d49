package srdnet

import "slices"

// queue is first in, first out, and allocates only to grow.
type queue[T any] struct {
	items []T
	head  int
}

func (q *queue[T]) len() int { return len(q.items) - q.head }

func (q *queue[T]) push(item T) {
	if len(q.items) == cap(q.items) && q.head >= q.len() {
		q.items = slices.Delete(q.items, 0, q.head)
		q.head = 0
	}
	q.items = append(q.items, item)
}

func (q *queue[T]) pop() (item T) {
	item = q.items[q.head]
	clear(q.items[q.head:][:1])
	q.head++
	return item
}
