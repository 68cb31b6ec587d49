package rules

// otherDeviceTopics describes the verbs that libefa does not implement.
var otherDeviceTopics = []Topic{
	{Title: "Memory features of other devices", Pages: Pages{
		"ibv_rereg_mr.3.md": {
			"ibv_rereg_mr": "changes a region's range, PD or access, as flags chooses. After an error the code says whether the region is still usable, and it needs [DeregMR] either way.",
		},
		"ibv_advise_mr.3.md": {
			"ibv_advise_mr": "asks the device to fault in ranges of on-demand regions ahead of their use. It is only a hint, and the pages may go again.",
		},
		"ibv_alloc_null_mr.3.md": {
			"ibv_alloc_null_mr": "makes a region that discards writes and reads as zeros. It has no rkey; free it with [DeregMR].",
		},
		"ibv_alloc_mw.3": {
			"ibv_alloc_mw":   "makes a memory window, which can later open part of a region to a peer. It grants nothing until it is bound.",
			"ibv_dealloc_mw": "frees a memory window, and so revokes what it granted.",
			"ibv_mw":         "is a memory window. Its region cannot be deregistered while it is bound.",
		},
		"ibv_bind_mw.3": {
			"ibv_bind_mw":      "posts a request that binds a window of type 1, and puts the new key in mw.RKey. If the request later fails, restore the old key yourself. For type 2 see [WRBindMW].",
			"ibv_mw_bind":      "is the request that [BindMW] posts.",
			"ibv_mw_bind_info": "is the range and the rights that a window grants. MR needs [AccessMWBind].",
		},
		"ibv_inc_rkey.3.md": {
			"ibv_inc_rkey": "returns the next key for a window of type 2. Only the low byte changes, so the keys repeat after 256.",
		},
		"ibv_alloc_dm.3": {
			"ibv_alloc_dm":       "allocates memory on the card itself, up to [DeviceAttrEx].MaxDMSize.",
			"ibv_alloc_dm_attr":  "is the argument of [AllocDM]. LogAlignReq is the alignment's base-2 logarithm.",
			"ibv_dm":             "is memory on the card. The CPU reaches it only through [MemcpyToDM] and [MemcpyFromDM].",
			"ibv_free_dm":        "frees memory on the card, after the regions on it.",
			"ibv_memcpy_to_dm":   "copies length bytes from the host to the card. A device may insist on an aligned offset and length.",
			"ibv_memcpy_from_dm": "copies length bytes from the card to the host. The destination is the first argument.",
			"ibv_reg_dm_mr":      "registers memory on the card. It needs [AccessZeroBased], and requests then use offsets as addresses.",
		},
		"ibv_dm_export_dmabuf_fd.3.md": {
			"ibv_dm_export_dmabuf_fd": "returns a dma-buf descriptor, which you close, for memory on the card.",
		},
		"ibv_alloc_dmah.3.md": {
			"ibv_alloc_dmah":     "makes a set of PCIe hints, such as whose cache should get the data, for [RegMREx].",
			"ibv_dealloc_dmah":   "frees a set of hints, after the regions that use it.",
			"ibv_dmah":           "is a set of PCIe hints from [AllocDMAH].",
			"ibv_dmah_init_attr": "is the argument of [AllocDMAH]. Each field is ignored unless CompMask names it.",
		},
		NoPage: {
			"ibv_fd_arr": "is a C array of file descriptors, with its length.",
		},
	}},
	{Title: "Sharing objects between processes", Pages: Pages{
		"ibv_import_device.3.md": {
			"ibv_import_device": "makes a context from a duplicate of another's CmdFD, so that both see the same kernel objects. [CloseDevice] closes that descriptor.",
		},
		"ibv_import_pd.3.md": {
			"ibv_import_pd":   "gives an imported context the PD with that Handle. Release it with [UnimportPD], since [DeallocPD] destroys it for everyone.",
			"ibv_unimport_pd": "frees this process's view of a PD, and leaves the PD itself.",
		},
		"ibv_import_mr.3.md": {
			"ibv_import_mr":   "gives an imported PD the region with that Handle, whose Addr is then 0. Release it with [UnimportMR], since [DeregMR] ends it for everyone.",
			"ibv_unimport_mr": "frees this process's view of a region, and leaves it registered.",
		},
		"ibv_import_dm.3.md": {
			"ibv_import_dm":   "gives an imported context the card memory with that Handle. Release it with [UnimportDM], since [FreeDM] frees it for everyone.",
			"ibv_unimport_dm": "frees this process's view of card memory, and leaves the memory itself.",
		},
		"ibv_open_xrcd.3": {
			"ibv_open_xrcd":      "opens or creates an XRC domain. Processes share one by naming the same file.",
			"ibv_close_xrcd":     "drops this reference to an XRC domain, after the queues made in it. The last one destroys it.",
			"ibv_xrcd":           "is an XRC domain, in which receiving QPs and shared queues can serve several processes.",
			"ibv_xrcd_init_attr": "is the argument of [OpenXRCD]. CompMask must name both fields. For a private domain, FD is -1 and Oflags is O_CREAT.",
		},
		"ibv_open_qp.3": {
			"ibv_open_qp":      "takes a reference to a receiving XRC QP that already exists. [DestroyQP] drops it.",
			"ibv_qp_open_attr": "names the QP for [OpenQP]. CompMask must cover its number, its domain and its type.",
		},
	}},
	{Title: "Queues of other devices", Pages: Pages{
		"ibv_create_srq.3": {
			"ibv_create_srq":    "makes a receive queue that several QPs can draw on, and writes the sizes that it got back to the attributes.",
			"ibv_destroy_srq":   "frees a shared receive queue. It fails while a QP uses it.",
			"ibv_srq":           "is a shared receive queue. Its completions go to the CQ of the QP that got the message.",
			"ibv_srq_init_attr": "is the argument of [CreateSRQ], which ignores Attr.SRQLimit.",
		},
		"ibv_create_srq_ex.3": {
			"ibv_create_srq_ex":    "is [CreateSRQ] that can also make queues for XRC and for tag matching.",
			"ibv_srq_init_attr_ex": "is the argument of [CreateSRQEx]. Each field after CompMask is ignored unless its bit is there.",
			"ibv_tm_cap":           "sizes a tag-matching queue: its tags, and its list operations in flight.",
		},
		"ibv_modify_srq.3": {
			"ibv_modify_srq": "resizes a shared receive queue, or sets the level under which it raises an event. That event comes once, so set the level again after it.",
			"ibv_srq_attr":   "holds a shared receive queue's sizes, and its low-water mark in SRQLimit.",
		},
		"ibv_query_srq.3": {
			"ibv_query_srq": "reads a shared receive queue's sizes. SRQLimit is 0 if no event is armed.",
		},
		"ibv_get_srq_num.3.md": {
			"ibv_get_srq_num": "stores in srqNum the number by which XRC senders name the queue.",
		},
		"ibv_post_srq_recv.3": {
			"ibv_post_srq_recv": "is [PostRecv] for a shared receive queue. Its QPs take no receives of their own.",
		},
		"ibv_post_srq_ops.3": {
			"ibv_post_srq_ops": "posts a chain of changes to a queue's list of tags. On an error *badOp is the first that was refused.",
			"ibv_ops_wr":       "is one change for [PostSRQOps]. Adding a tag fills TM.Handle, which removing it needs.",
		},
		"ibv_create_wq.3": {
			"ibv_create_wq":    "makes a receive queue with no QP of its own, for use in an [RWQIndTable]. It takes no packets until [ModifyWQ] makes it ready.",
			"ibv_destroy_wq":   "frees a work queue, after the tables that list it.",
			"ibv_wq":           "is a receive queue that an indirection table steers packets to.",
			"ibv_wq_init_attr": "is the argument of [CreateWQ], which writes the sizes that it got back to it.",
		},
		"ibv_modify_wq.3": {
			"ibv_modify_wq": "changes a work queue's state or flags.",
			"ibv_wq_attr":   "is the argument of [ModifyWQ]. AttrMask chooses the fields, and FlagsMask the bits of Flags.",
		},
		"ibv_create_rwq_ind_table.3": {
			"ibv_create_rwq_ind_table":    "makes the table from which a packet's hash picks a work queue.",
			"ibv_destroy_rwq_ind_table":   "frees an indirection table, after the QPs that use it.",
			"ibv_rwq_ind_table":           "is a table of work queues, for receive-side scaling.",
			"ibv_rwq_ind_table_init_attr": "lists the work queues of a new table. IndTbl must point at 1<<LogIndTblSize of them.",
		},
		"ibv_create_qp_ex.3": {
			"ibv_rx_hash_conf": "chooses the hash, its key and the header fields by which a QP spreads packets over its table.",
		},
		"ibv_modify_qp_rate_limit.3": {
			"ibv_modify_qp_rate_limit": "paces what a QP sends, within the device's [PacketPacingCaps].",
			"ibv_qp_rate_limit_attr":   "holds a rate in kbit/s, and the burst and packet sizes in bytes. A size of 0 leaves the choice to the device.",
		},
		"ibv_attach_mcast.3.md": {
			"ibv_attach_mcast": "has a UD QP receive a multicast group's messages. It does not join the group in the fabric.",
			"ibv_detach_mcast": "undoes [AttachMcast]. A QP cannot be destroyed while it is attached.",
		},
		"ibv_query_ece.3.md": {
			"ibv_query_ece": "reads the vendor's connection options that a QP offers, to send to its peer.",
			"ibv_ece":       "holds connection options whose meaning only the vendor knows.",
		},
		"ibv_set_ece.3.md": {
			"ibv_set_ece": "applies the peer's connection options to a QP, and leaves in ece those that were accepted.",
		},
		NoPage: {
			"ibv_post_wq_recv": "is [PostRecv] for a work queue.",
		},
	}},
	{Title: "Flow steering on other devices", Pages: Pages{
		"ibv_create_flow.3": {
			"ibv_create_flow":              "steers the packets that match a rule to a QP. The rule's specifications must come right after flow in memory, so put them all in one struct.",
			"ibv_destroy_flow":             "removes a steering rule. Do so before you destroy its QP.",
			"ibv_flow":                     "is a steering rule that is in force.",
			"ibv_flow_attr":                "is the head of a steering rule. NumOfSpecs specifications come after it in memory, with no gaps.",
			"ibv_flow_spec":                "holds any one specification. It is as large as the largest, so build a rule from the specific structs instead.",
			"ibv_flow_spec.hdr":            "is what every specification starts with.",
			"ibv_flow_spec_eth":            "matches Ethernet headers on the bits that are set in Mask. Size is the struct's size.",
			"ibv_flow_eth_filter":          "holds an Ethernet header's fields. EtherType and VLANTag are in network order.",
			"ibv_flow_spec_ipv4":           "matches IPv4 addresses on the bits that are set in Mask. Size is the struct's size.",
			"ibv_flow_ipv4_filter":         "holds two IPv4 addresses, in network order.",
			"ibv_flow_spec_ipv4_ext":       "is [FlowSpecIPv4] with more of the header's fields. Size is the struct's size.",
			"ibv_flow_ipv4_ext_filter":     "holds an IPv4 header's fields. The addresses are in network order.",
			"ibv_flow_spec_ipv6":           "matches IPv6 headers on the bits that are set in Mask. Size is the struct's size.",
			"ibv_flow_ipv6_filter":         "holds an IPv6 header's fields. FlowLabel is in network order.",
			"ibv_flow_spec_esp":            "matches IPsec ESP headers on the bits that are set in Mask. Size is the struct's size.",
			"ibv_flow_esp_filter":          "holds an ESP header's two fields.",
			"ibv_flow_spec_tcp_udp":        "matches ports, of TCP or of UDP as Type says. Size is the struct's size.",
			"ibv_flow_tcp_udp_filter":      "holds two ports, in network order.",
			"ibv_flow_spec_gre":            "matches GRE headers on the bits that are set in Mask. Size is the struct's size.",
			"ibv_flow_gre_filter":          "holds a GRE header's flags and version, its protocol and its key.",
			"ibv_flow_spec_mpls":           "matches an MPLS label. Its place among the specifications says where in the packet the label is.",
			"ibv_flow_mpls_filter":         "holds a whole 32-bit entry of an MPLS label stack, not only the label.",
			"ibv_flow_spec_tunnel":         "matches a VXLAN network identifier. Size is the struct's size.",
			"ibv_flow_tunnel_filter":       "holds a VXLAN network identifier.",
			"ibv_flow_spec_action_tag":     "marks a rule's packets with TagID, for [WCReadFlowTag].",
			"ibv_flow_spec_action_drop":    "discards a rule's packets.",
			"ibv_flow_spec_action_handle":  "applies a [FlowAction] to a rule's packets.",
			"ibv_flow_spec_counter_action": "counts a rule's packets in a [Counters].",
		},
		"ibv_create_flow_action.3.md": {
			"ibv_create_flow_action_esp":         "makes an action that has the device encrypt or decrypt IPsec packets. A rule applies it through [FlowSpecActionHandle].",
			"ibv_modify_flow_action_esp":         "changes the settings of an IPsec action that is in use.",
			"ibv_destroy_flow_action":            "frees an action, after the rules that use it.",
			"ibv_flow_action":                    "is something that a steering rule does to its packets.",
			"ibv_flow_action_esp_attr":           "describes an IPsec action. KeymatPtr and ReplayPtr point at the structs that their protocols call for, and the lengths are those structs' sizes.",
			"ibv_flow_action_esp":                "holds a security association's index, its sequence number and its limits.",
			"ibv_flow_action_esp_keymat_aes_gcm": "holds an AES-GCM key with its salt and its initial vector.",
			"ibv_flow_action_esp_replay_bmp":     "gives the size of the window that detects replayed packets.",
			"ibv_flow_action_esp_encap":          "is one header in the list that a tunnel puts around a packet. Its pointers are in unions, so keep what they point at alive yourself.",
		},
		"ibv_create_counters.3.md": {
			"ibv_create_counters":    "makes an empty set of flow counters. These are not the completion counters of [CreateCompCntr].",
			"ibv_destroy_counters":   "frees a set of flow counters, after the rules that use it.",
			"ibv_counters":           "is a set of packet and byte counts for steering rules.",
			"ibv_counters_init_attr": "is the argument of [CreateCounters]. Leave it zero.",
		},
		"ibv_attach_counters_point_flow.3.md": {
			"ibv_attach_counters_point_flow": "says what one index of a set counts. With a nil flow, it applies to the rules that are later created with the set.",
			"ibv_counter_attach_attr":        "chooses packets or bytes, and the index at which [ReadCounters] reports them.",
		},
		"ibv_read_counters.3.md": {
			"ibv_read_counters": "writes ncounters counts to the array that starts at countersValue. It fails until a rule uses the set.",
		},
	}},
}
