// Package helpers holds what most programs on package efa would write next. It has four jobs:
//
//   - Memory: [Alloc] and [RegSlice] return registered memory.
//   - Endpoints: [Connect] and [Exchange] swap QP addresses over a net.Conn.
//   - Groups: [OpenGroup] joins the ranks of a job, and [AllGather] collects a value from each.
//   - Transfers: a [Transport] moves memory of any size over several devices. [WriteWRs] and
//     [ReadWRs] cut a range into requests for a QP of your own.
//
// It uses only the public API of package efa, and follows that package's rules.
package helpers
