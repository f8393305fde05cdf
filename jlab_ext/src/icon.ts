import { LabIcon } from '@jupyterlab/ui-components';

export const aliquotIcon = new LabIcon({
  name: 'aliquot:icon',
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <g class="jp-icon3" fill="#616161">
      <path fill-rule="evenodd" d="M6 4h12a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zm0 2v12h12V6z"/>
      <path d="M7.5 7.5h4v9h-4zM8 1h2v3H8zm6 0h2v3h-2zM8 20h2v3H8zm6 0h2v3h-2zM1 8h3v2H1zm0 6h3v2H1zm19-6h3v2h-3zm0 6h3v2h-3z"/>
    </g>
  </svg>`
});

/** The launcher shows a notebook's card only from an image, which the theme cannot colour. */
export const launcherIconUrl = `data:image/svg+xml,${encodeURIComponent(
  aliquotIcon.svgstr.replace('#616161', '#8a8a8a')
)}`;

export const vfolderIcon = new LabIcon({
  name: 'aliquot:vfolder',
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <g class="jp-icon3" fill="#616161">
      <ellipse cx="12" cy="6" rx="8" ry="3"/>
      <path d="M4 8.5a8 3 0 0 0 16 0V12a8 3 0 0 1-16 0zm0 5.5a8 3 0 0 0 16 0v4a8 3 0 0 1-16 0z"/>
    </g>
  </svg>`
});
