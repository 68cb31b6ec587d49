package rules

// hand lists what inlines.go and slot.go in package verbs spell out. Where
// there are several fingerprints, the newest body comes first, and the Go
// written from it is right for the older ones too.
var hand = map[string]Hand{
	"ibv_cq_ex_to_cq":             {Fingerprints: []string{"3e941614b0f0"}, Pure: true},
	"verbs_get_ctx":               {Fingerprints: []string{"2883e80e27a6", "44870ae6c4ab"}, Pure: true},
	"ibv_inc_rkey":                {Fingerprints: []string{"815693b5f7ab"}, Pure: true},
	"ibv_is_qpt_supported":        {Fingerprints: []string{"09497ec095a2"}, Pure: true},
	"ibv_flow_label_to_udp_sport": {Fingerprints: []string{"381706f74dad"}, Pure: true, Pass: "IB_ROCE_UDP_ENCAP_VALID_PORT_MIN"},
	"___ibv_query_port":           {Fingerprints: []string{"5a4926578ff2"}},
	"ibv_query_device_ex":         {Fingerprints: []string{"e770e2d45029"}},
	"__ibv_reg_mr":                {Fingerprints: []string{"e8e44c2b55a6", "f91210631c76"}, Drop: "is_access_const"},
	"__ibv_reg_mr_iova":           {Fingerprints: []string{"1f30e830c4de", "4b1b514887ac"}, Drop: "is_access_const"},
	"ibv_alloc_mw":                {Fingerprints: []string{"ac3e9e9eabf7"}},
	"ibv_bind_mw":                 {Fingerprints: []string{"7674638026ba", "409abb83bb7e"}},
	"ibv_create_qp_ex":            {Fingerprints: []string{"ced562fa6ecb"}},
	"ibv_create_srq_ex":           {Fingerprints: []string{"4b52e5773532", "f3d9c2b35321"}},
	"ibv_create_wq":               {Fingerprints: []string{"6c899827730e"}},
	"ibv_post_srq_ops":            {Fingerprints: []string{"e847eaae994c"}},

	"verbs_get_ctx_op": {Fingerprints: []string{"f0d11a06e14d"}, Via: "extendedSlot"},
	"ibv_query_port":   {Fingerprints: []string{"5a55a27ec022"}, Via: "QueryPort"},
	"ibv_reg_mr":       {Fingerprints: []string{"f55116af9880", "902dd9cad937"}, Via: "RegMR"},
	"ibv_reg_mr_iova":  {Fingerprints: []string{"8960b4330220"}, Via: "RegMRIOVA"},
}
