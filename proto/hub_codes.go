package proto

// Codes of a hub that cannot be used until somebody changes it, or the settings
// for it. A hub may also be [Unauthorized] or [TooLarge].
const (
	// HubUntrusted: its certificate does not verify, or it does not offer TLS.
	HubUntrusted Code = "hub_untrusted"
	// HubLimit: it allows no more connections or subscriptions.
	HubLimit Code = "hub_limit"
)
