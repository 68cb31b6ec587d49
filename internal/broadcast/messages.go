package broadcast

// EdgeID numbers a parent's service of a child, within one broadcast. Zero is none.
type EdgeID uint32

// Edge is one end's view of an edge.
type Edge struct {
	ID   EdgeID
	Peer int
}

// Order is a rank's place in the chain. Each replaces the last, so only the latest need arrive.
type Order struct {
	Parent, Child Edge
	// Dismissed ends the rank's call. The root has its result, or gives it the Failure.
	Dismissed bool
	Failure   string
}

// Status is what a rank tells the root. Each replaces the last.
type Status struct {
	// Got counts the pieces that it had when it last lost its parent, or all of them.
	Got int
	// Up and Down are the latest faults of the edges to its parent and to its child.
	Up, Down Fault
	// Done means that it has its copy.
	Done bool
	// Left means that its call has ended. Unless it is Done, Failure says why.
	Left    bool
	Failure string
}

// Fault is a reason to replace an edge.
type Fault struct {
	Edge  EdgeID
	Kind  FaultKind
	Cause string
}

// FaultKind says what is wrong with an edge.
type FaultKind uint8

// The kinds of fault.
const (
	Broken  FaultKind = iota // a read or a notice failed
	Slow                     // the child holds up the parent
	Overrun                  // the parent's ring no longer holds what the child needs
)

// Credit is what a child tells its parent.
type Credit struct {
	Got int
	// Held means that it waits for its own child or a former parent, and so is not to blame.
	Held bool
}
