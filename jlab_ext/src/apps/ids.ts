export const AppCommandIds = {
  terminal: 'aliquot:terminal',
  openApp: 'aliquot:open-app',
  enterApp: 'aliquot:enter-app',
  shareApp: 'aliquot:share-app',
  closeApp: 'aliquot:close-app',
  copyAddress: 'aliquot:copy-service-address',
  scaleService: 'aliquot:scale-service',
  shareService: 'aliquot:share-service',
  removeService: 'aliquot:remove-service'
} as const;
