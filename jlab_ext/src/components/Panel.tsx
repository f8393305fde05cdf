import { ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

/** False in a panel that is hidden, or a section that is folded. Those ask the server nothing. */
export const IsShown = React.createContext(true);

/** A widget whose content knows whether it is shown. */
export class Panel extends ReactWidget {
  constructor(private readonly content: () => JSX.Element) {
    super();
  }

  protected render(): JSX.Element {
    return <IsShown.Provider value={this.isVisible}>{this.content()}</IsShown.Provider>;
  }

  protected override onAfterShow(): void {
    this.update();
  }

  protected override onAfterHide(): void {
    this.update();
  }
}
