package rules

import (
	"slices"
	"strings"
)

// Topic is a section of the reference.
type Topic struct {
	Title string
	// Go names the hand-written declarations that belong here.
	Go []string
	// Pages holds the descriptions, by the file of their manual page.
	Pages Pages
}

// Pages holds descriptions by the name of a manual page's source, or by NoPage.
type Pages map[string]Texts

// NoPage is the key in [Pages] of what has no manual page.
const NoPage = ""

// Texts holds, by C name, the rest of a sentence that starts with the Go name, and
// at most two more: what it does, and its trap. They are our own words, never upstream's.
type Texts map[string]string

// Description is what the reference says of one declaration.
type Description struct {
	Topic, Text string
	file        string
}

// ManualPage returns the name and the address of the manual page, or nothing.
func (d Description) ManualPage() (name, url string) {
	if d.file == NoPage {
		return "", ""
	}
	folder := "libibverbs"
	if strings.HasPrefix(d.file, "efadv") {
		folder = "providers/efa"
	}
	name, _, _ = strings.Cut(d.file, ".")
	return name + "(3)", "https://github.com/linux-rdma/rdma-core/blob/master/" + folder + "/man/" + d.file
}

// Descriptions returns the descriptions of all topics, by C name.
func (t *Table) Descriptions() map[string]Description {
	all := map[string]Description{}
	for _, topic := range t.Topics {
		for file, texts := range topic.Pages {
			for c, text := range texts {
				all[c] = Description{Topic: topic.Title, Text: text, file: file}
			}
		}
	}
	return all
}

var topics = slices.Concat(objectTopics, dataPathTopics, otherDeviceTopics)
