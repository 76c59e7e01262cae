package proto

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"strings"
)

const (
	invitePrefix   = "meshd1-"
	maxInviteBytes = 8 << 10
)

// Invite is what a runtime needs to join a mesh.
type Invite struct {
	Secret    Secret   `msgpack:"s"`
	Inviter   string   `msgpack:"i"`
	Addresses []string `msgpack:"a,omitempty"`
	Hubs      []string `msgpack:"h,omitempty"`
	// Protect holds the protected scopes, which bind the newcomer before its first link.
	Protect []string `msgpack:"p,omitempty"`
	// In a restricted mesh, Seed is the invite's private key, and Certificates lead from the charter to that key.
	Seed         []byte   `msgpack:"k,omitempty"`
	Certificates [][]byte `msgpack:"c,omitempty"`
}

// Token returns the invite as one word. A checksum catches a bad paste.
func (i *Invite) Token() string {
	data := Marshal(i)
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	return invitePrefix + base64.RawURLEncoding.EncodeToString(data)
}

// ParseInvite reads a token. It ignores a byte-order mark, quotes, and the
// spaces and line breaks that mail and terminals add.
func ParseInvite(token string) (*Invite, error) {
	if len(token) > maxInviteBytes {
		return nil, malformed("the invite is too long; give only what `meshd invite` prints")
	}
	token = strings.Trim(strings.Join(strings.Fields(token), ""), "\ufeff\"'")
	encoded, ok := strings.CutPrefix(token, invitePrefix)
	if !ok {
		return nil, malformed("an invite begins with %q; get one with `meshd invite` on a member", invitePrefix)
	}
	damaged := malformed("the invite is cut short or mistyped; copy all that `meshd invite` prints")
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(data) < crc32.Size {
		return nil, damaged
	}
	data, sum := data[:len(data)-crc32.Size], data[len(data)-crc32.Size:]
	if crc32.ChecksumIEEE(data) != binary.BigEndian.Uint32(sum) {
		return nil, damaged
	}
	invite := new(Invite)
	if _, err := Unmarshal(data, invite); err != nil || !ValidRuntime(invite.Inviter) || invite.Secret == (Secret{}) {
		return nil, damaged
	}
	if len(invite.Certificates) > 0 && len(invite.Seed) != ed25519.SeedSize {
		return nil, damaged
	}
	return invite, nil
}
