package topo

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/efa-go/verbs/cmd/efa/internal/layout"
)

// node is a NUMA node, a root bus, a bridge, a GPU or a card.
type node struct {
	// key is the node's element of a path, and title and detail are what is drawn.
	key, title, detail string
	children           []*node
}

// child adds the child if it is new.
func (n *node) child(key, title string) *node {
	at := slices.IndexFunc(n.children, func(c *node) bool { return c.key == key })
	if at < 0 {
		at = len(n.children)
		n.children = append(n.children, &node{key: key, title: title})
	}
	return n.children[at]
}

const switchTitle = "switch "

func (n *node) add(p Place, kind, detail string) {
	title := fmt.Sprint("NUMA node ", p.NUMANode)
	if p.NUMANode < 0 {
		title = "No NUMA node"
	}
	n = n.child(fmt.Sprintf("%5d", p.NUMANode), title)
	for key := range strings.SplitSeq(p.Path, "/") {
		if bus, ok := strings.CutPrefix(key, "pci"); ok {
			n = n.child(key, "root bus "+bus)
		} else {
			n = n.child(key, switchTitle+key)
		}
	}
	n.title = fmt.Sprintf("%-4s %s  ", kind, p.PCIAddress)
	n.detail = detail
}

// simplify sorts the tree, and drops the bridges at which it does not branch.
func (n *node) simplify() {
	slices.SortFunc(n.children, func(a, b *node) int { return cmp.Or(len(a.key)-len(b.key), strings.Compare(a.key, b.key)) })
	for i, c := range n.children {
		for strings.HasPrefix(c.title, switchTitle) && len(c.children) == 1 {
			c = c.children[0]
		}
		n.children[i] = c
		c.simplify()
	}
}

// draw starts n's own line with first, and each line below it with rest.
func (n *node) draw(text *strings.Builder, first, rest string) {
	text.WriteString(layout.Wrap(first+n.title, rest+strings.Repeat(" ", len(n.title)), n.detail))
	for i, c := range n.children {
		if i < len(n.children)-1 {
			c.draw(text, rest+"├─ ", rest+"│  ")
		} else {
			c.draw(text, rest+"└─ ", rest+"   ")
		}
	}
}

// Draw returns the tree as lines of text.
func (h Host) Draw() string {
	var root node
	for _, c := range h.Cards {
		root.add(c.Place, "card", c.describe())
	}
	for _, g := range h.GPUs {
		root.add(g.Place, "GPU", g.describe())
	}
	root.simplify()
	var text strings.Builder
	for _, numa := range root.children {
		numa.draw(&text, "", "")
	}
	return text.String()
}

func (c Card) describe() string {
	switch {
	case c.Name == "":
		return "has no driver"
	case !c.Accessible:
		return c.Name + ", which this process cannot open"
	}
	return c.Name
}

func (g GPU) describe() string {
	share := "gets " + cmp.Or(strings.Join(g.Devices, ", "), "no card")
	if g.Index != nil {
		return fmt.Sprintf("GPU %d %s", *g.Index, share)
	}
	return share
}
