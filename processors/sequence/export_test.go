package sequence

const ScannedRows = scannedRows
