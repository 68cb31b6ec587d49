// Package manual checks the links and tables of the manual. It has only tests.
package manual
