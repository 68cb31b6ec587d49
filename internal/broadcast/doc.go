// Package broadcast is the plan of a broadcast, as state machines with no I/O, clock or
// goroutine. Package helpers runs them on links and a store, and the tests in virtual time.
//
// The bytes are cut into pieces, and the ranks form a chain. Each rank is a [Relay]: it
// reads from its parent the pieces that the parent has announced, and grants the parent
// credit for those that it has got. The [Root] decides the chain, and hears from a rank
// only when that comes, fails, complains or finishes.
//
// No rank runs more than a lead ahead of its child. So memory may be a ring that is
// smaller than the bytes, and a rank still holds what its grandchild needs if its child
// dies. A rank that holds up its parent, or comes when the chain has moved on, waits for
// the next pass, which is a new chain.
package broadcast
