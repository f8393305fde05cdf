import { ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

/** What is not on the screen sends no requests. */
export const IsShown = React.createContext(true);

/** A widget whose content knows whether it is shown, and so can ask nothing while it is not. */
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
