package sequencer

const ScannedRows = scannedRows
