<View style="display: flex; gap: 1.5em; align-items: flex-start">
  <View style="flex: 3; min-width: 0">
    <Image name="image" value="$image" zoom="true" zoomControl="true"/>
  </View>
  <View style="flex: 2">
    <Header size="4" value="1. Write a story about the scene: who is who, and what they think and do"/>
    <TextArea name="story_1" toName="image" rows="5" maxSubmissions="1" editable="true"
              required="true" requiredMessage="Write story 1 first" placeholder="Story 1"/>
    <TextArea name="story_2" toName="image" rows="5" maxSubmissions="1" editable="true"
              placeholder="Story 2 (optional): another reading of the same scene"/>

    <Header size="4" value="2. Choose a story, draw a box, then select the box to give its query"/>
    <RectangleLabels name="box" toName="image" canRotate="false">
      <Label value="story_1" background="#0072b2"/>
      <Label value="story_2" background="#d55e00"/>
    </RectangleLabels>
    <TextArea name="query" toName="image" perRegion="true" editable="true" required="true"
              requiredMessage="Every box needs a query" placeholder="Query: fits this box alone"/>
    <Choices name="level" toName="image" perRegion="true" choice="single-radio" showInline="true">
      <Choice value="easy" hint="The query has obvious visual clues"/>
      <Choice value="medium" hint="The query has only weak visual clues"/>
      <Choice value="hard" hint="Only the story tells which object is meant"/>
    </Choices>
  </View>
</View>
