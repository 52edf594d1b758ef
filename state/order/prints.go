package order

import "encoding/binary"

// Print is what an order remembers of an event.
type Print struct {
	Fingerprint uint64
	Digest      uint32
}

// In a row, a print is its fingerprint, and then its digest if any of the row's has one.
const narrowPrint, widePrint = 8, 12

// prints is an order's last [Remembered] events, oldest first. A zero one is a skipped version.
// Most events only add one, so those of the row stay encoded.
type prints struct {
	// stored shares the row's bytes, and is never written to.
	stored []byte
	wide   bool
	// added follow the stored ones.
	added  [4]Print
	nAdded int
}

func (p *prints) width() int {
	if p.wide {
		return widePrint
	}
	return narrowPrint
}

func (p *prints) nStored() int {
	if p.wide {
		return len(p.stored) / widePrint
	}
	return len(p.stored) / narrowPrint
}

func (p *prints) len() int { return p.nStored() + p.nAdded }

func (p *prints) at(i int) Print {
	if n := p.nStored(); i >= n {
		return p.added[i-n]
	}
	encoded := p.stored[i*p.width():]
	found := Print{Fingerprint: binary.LittleEndian.Uint64(encoded)}
	if p.wide {
		found.Digest = binary.LittleEndian.Uint32(encoded[narrowPrint:])
	}
	return found
}

func (p *prints) add(event Print) {
	if p.nAdded == len(p.added) {
		p.fold()
	}
	p.added[p.nAdded] = event
	p.nAdded++
	if p.len() > Remembered {
		p.stored = p.stored[p.width():]
	}
}

// keepLast forgets all but the last n.
func (p *prints) keepLast(n int) {
	p.fold()
	p.stored = p.stored[max(p.len()-n, 0)*p.width():]
}

// fold moves the added prints to a new copy of the stored ones.
func (p *prints) fold() {
	wide := p.needsDigests()
	*p = prints{stored: p.append(nil, wide), wide: wide}
}

func (p *prints) needsDigests() bool {
	for i := p.len() - 1; i >= 0; i-- {
		if p.at(i).Digest != 0 {
			return true
		}
	}
	return false
}

func (p *prints) append(dst []byte, wide bool) []byte {
	first := 0
	if wide == p.wide {
		dst, first = append(dst, p.stored...), p.nStored()
	}
	for i := first; i < p.len(); i++ {
		event := p.at(i)
		dst = binary.LittleEndian.AppendUint64(dst, event.Fingerprint)
		if wide {
			dst = binary.LittleEndian.AppendUint32(dst, event.Digest)
		}
	}
	return dst
}
