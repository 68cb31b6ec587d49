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

// connList is first in, first out, and a connection can leave it from any place in constant
// time. Unlike container/list it allocates nothing, as each connection holds its own links.
type connList struct {
	first, last *connLink
	len         int
}

// connLink is a connection's place in one connList.
type connLink struct {
	conn       *conn // nil while it is not in the list
	prev, next *connLink
}

func (link *connLink) listed() bool { return link.conn != nil }

func (l *connList) push(c *conn, link *connLink) {
	*link = connLink{conn: c, prev: l.last}
	if l.last == nil {
		l.first = link
	} else {
		l.last.next = link
	}
	l.last = link
	l.len++
}

func (l *connList) pop() *conn {
	c := l.first.conn
	l.remove(l.first)
	return c
}

func (l *connList) remove(link *connLink) {
	if link.prev == nil {
		l.first = link.next
	} else {
		link.prev.next = link.next
	}
	if link.next == nil {
		l.last = link.prev
	} else {
		link.next.prev = link.prev
	}
	*link = connLink{}
	l.len--
}
